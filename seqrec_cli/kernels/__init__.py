"""The hot operations, each as native code with a plain PyTorch reference beside it."""

from seqrec_cli.kernels.backend import active
from seqrec_cli.kernels.index import ItemIndex
from seqrec_cli.kernels.loss import cross_entropy
from seqrec_cli.kernels.product import linear, matmul
from seqrec_cli.kernels.ragged import SortedRows, gathered_dots, reduce_bags
from seqrec_cli.kernels.recurrence import augru
from seqrec_cli.kernels.selfcheck import CheckResult, self_check
from seqrec_cli.kernels.sparse import SparseRows
from seqrec_cli.kernels.sparse_sums import SparseMatrix, exclude_columns, top_columns

__all__ = [
    "CheckResult",
    "ItemIndex",
    "SortedRows",
    "SparseMatrix",
    "SparseRows",
    "active",
    "augru",
    "cross_entropy",
    "exclude_columns",
    "gathered_dots",
    "linear",
    "matmul",
    "reduce_bags",
    "self_check",
    "top_columns",
]
