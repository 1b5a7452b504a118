"""Fig. 3 on MNIST: certified accuracy of the paper's MLP, with and without its regularizer."""

from common import fig3, runner

if __name__ == "__main__":
    runner.main("fig3_mnist", __doc__, "paper", lambda run: fig3.mlp_steps(run, "mnist"))
