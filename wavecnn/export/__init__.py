"""Exporting models for runtimes that have neither wavecnn nor Keras."""

from wavecnn.export.saved_model import export_model

__all__ = ["export_model"]
