"""Importing this puts tecc's module in its place."""

import tecc.onnxruntime

tecc.onnxruntime.install()
