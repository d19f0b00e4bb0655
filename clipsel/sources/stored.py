"""These now live in vector_files."""

from clipsel.sources.vector_files import as_batch, as_columns, check_vector_output, write_vectors

__all__ = ["as_batch", "as_columns", "check_vector_output", "write_vectors"]
