"""Runs an exported segmenter with onnxruntime alone: no actline, and no PyTorch.

python run_onnx.py steps.onnx features.npy
"""

import itertools
import json
import sys

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
about = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}

features = np.load(sys.argv[2]).astype(np.float32)
if features.shape[0] != session.get_inputs()[0].shape[1]:
    features = features.T  # to (features, frames)
[logits] = session.run(["logits"], {"features": features[None]})

start, fps = 0, about["fps"] or 1
for label, frames in itertools.groupby(logits[0].argmax(axis=0)):
    end = start + len(list(frames))
    print(f"{start / fps:.2f}\t{end / fps:.2f}\t{about['classes'][label]}")
    start = end
