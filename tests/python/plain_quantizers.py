"""Other projects' weight formats, as peers for ours."""

import numpy as np


def q4_0(matrix):
    """After llama.cpp's Q4_0: in each block of 32, the largest weight is level -8."""
    blocks = matrix.reshape(-1, 32)
    scales = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1) / -8
    levels = np.minimum(np.trunc(blocks / scales + 8.5), 15) - 8
    return (levels * scales.astype(np.float16).astype(np.float32)).reshape(matrix.shape)
