"""NumPy, which has one thread. Its bfloat16 comes from ml_dtypes."""

from typing import Any

import ml_dtypes
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..contestant import Contestant, forms_of

Array = NDArray[Any]


class NumPy(Contestant):
    package = "numpy"
    forms = forms_of("numpy")

    def adopt(self, tensor: Tensor) -> Array:
        if tensor.dtype == torch.bfloat16:
            return np.asarray(tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16))
        return tensor.numpy()

    def to_torch(self, array: Array) -> Tensor:
        if array.dtype == ml_dtypes.bfloat16:
            return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(array)
