"""Published results to compare with, at sigma = 0.5, n = 100,000, alpha = 0.001, no weight noise.

They come from the authors' logs in alinlab/smoothing-catrs, jh-jeong/smoothmix and
jh-jeong/smoothing-consistency.
"""

SIGMA, RADII = 0.5, (0.5, 1.0, 1.5)
ARCHITECTURES = {"mnist": "LeNet", "fashion_mnist": "LeNet", "cifar10": "ResNet-20"}
# Certified accuracy in % at `RADII`, then the average certified radius.
RESULTS = {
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
    "cifar10": {
        "Gaussian": (42.8, 22.0, 8.1, 0.524),
        "MACER": (48.2, 32.6, 18.7, 0.661),
        "Consistency": (47.7, 34.4, 22.2, 0.686),
        "SmoothAdv": (48.9, 34.9, 21.3, 0.692),
    },
}
