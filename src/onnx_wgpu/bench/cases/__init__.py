"""Reads case files into ONNX nodes with their inputs. Needs no device."""
