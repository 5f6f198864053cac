"""A WSGI application that loads its model at import, as one does for `gunicorn --preload`."""

import json
import os

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(os.environ["MODEL"])


def application(request, start_response):
    ids = np.array([[101, *map(int, request["QUERY_STRING"].split(",")), 102]])
    (states,) = session.run(None, {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0})
    start_response("200 OK", [])
    return [json.dumps([os.getpid(), type(session).__module__, states.tolist()]).encode()]
