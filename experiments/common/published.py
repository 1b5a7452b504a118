"""Published results to compare with.

From the authors' logs in alinlab/smoothing-catrs and jh-jeong/smoothmix: LeNet, 10,000 test
images, sigma = 0.5, n = 100,000, alpha = 0.001, no weight noise.
"""

RADII = (0.5, 1.0, 1.5)
# Certified accuracy in % at `RADII`, then the average certified radius.
LENET = {
    "mnist": {
        "Gaussian": (96.9, 89.8, 67.8, 1.557),
        "Consistency": (97.4, 93.0, 78.4, 1.655),
        "CAT-RS": (97.0, 92.8, 82.5, 1.700),
    },
    "fashion_mnist": {
        "Gaussian": (73.2, 55.5, 35.0, 1.056),
        "Consistency": (76.4, 65.2, 49.3, 1.212),
        "CAT-RS": (76.2, 67.8, 56.7, 1.274),
    },
}
