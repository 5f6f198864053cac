"""The two ways to run a graph. This module loads no ggml."""


def in_openvino(graph, feeds):
    model = graph.to_openvino()
    import openvino  # only now, since clinfer imports it without its telemetry

    compiled = openvino.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return list(compiled(feeds).to_tuple())


ENGINES = {"OpenCL": lambda graph, feeds: graph.run(feeds), "OpenVINO": in_openvino}
