"""Fig. 3 on Fashion-MNIST: certified accuracy of the paper's MLP, by regularizer strength."""

from smoothjax.studies import experiment, fig3

if __name__ == "__main__":
    experiment.main(
        "fig3_fashion", __doc__, "paper", lambda run: fig3.mlp_steps(run, "fashion_mnist")
    )
