"""Writes GGUF files by the `gguf` package."""

from collections.abc import Mapping

import gguf

from clinfer.frontends.checkpoints.formats import Stored


def finish(writer: gguf.GGUFWriter, tensors: Mapping[str, Stored]) -> None:
    """Adds the tensors to a writer that has its keys, and writes the file."""
    for name, stored in tensors.items():
        writer.add_tensor(name, stored.data, raw_dtype=gguf.GGMLQuantizationType(stored.type.number))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
