"""The suffixes of the files that hold feature banks."""

from typing import Literal

PARQUET, ARROW = (".parquet", ".pq"), (".arrow", ".arrows", ".feather", ".ipc")
BIN_TYPES: dict[str, Literal["float32", "float16", "int8", "uint8"]]
BIN_TYPES = {".fbin": "float32", ".f16bin": "float16", ".i8bin": "int8", ".u8bin": "uint8"}
TORCH, HDF5 = (".pt", ".pth", ".ckpt"), (".h5", ".hdf5", ".hdf")
ZARR_METADATA, DELTA_LOG = ("zarr.json", ".zarray", ".zgroup"), "_delta_log"
WITH_HEADER = (".npy", ".npz", *TORCH, *HDF5, ".safetensors", *PARQUET, *ARROW, *BIN_TYPES)
RAW = (".bin", ".raw", ".dat", ".mmap", ".memmap", ".f16", ".f32", ".f64", ".bf16", ".fp16", ".fp32", ".i8", ".u8")
HIDDEN_DUMP = ".hiddens"
