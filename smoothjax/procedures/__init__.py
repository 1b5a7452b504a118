"""What to do with votes, a file each. A procedure knows nothing of models, hardware or files."""

from smoothjax.procedures.base import ESTIMATION, PROCEDURES, SELECTION, Procedure, Source
from smoothjax.procedures.certify import Certify
from smoothjax.procedures.positions import CertifyPositions
from smoothjax.procedures.predict import Predict
from smoothjax.procedures.radii import CertifyAt, CertifyRadii
from smoothjax.procedures.top_k import CertifyTopK
from smoothjax.procedures.values import CertifyValues

__all__ = [
    "ESTIMATION",
    "PROCEDURES",
    "SELECTION",
    "Certify",
    "CertifyAt",
    "CertifyPositions",
    "CertifyRadii",
    "CertifyTopK",
    "CertifyValues",
    "Predict",
    "Procedure",
    "Source",
]
