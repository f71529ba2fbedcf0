"""Readers and writers of structure and trajectory files."""

from vacform.structures.frame import Frame
from vacform.structures.reading import read_frames, stream_frames
from vacform.structures.writing import open_frame_writer

__all__ = ["Frame", "open_frame_writer", "read_frames", "stream_frames"]
