"""Fig. 3 on Fashion-MNIST: certified accuracy of the paper's MLP, by regularizer strength."""

from common import fig3, runner

if __name__ == "__main__":
    runner.main("fig3_fashion", __doc__, "paper", lambda run: fig3.mlp_steps(run, "fashion_mnist"))
