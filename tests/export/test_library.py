import subprocess
import sys


def python(code, folder):
    return subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)


def test_telemetry_is_never_loaded(tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('telemetry was loaded')")
    assert "telemetry was loaded" in python("import openvino", tmp_path).stderr
    assert python("import clinfer.export.openvino", tmp_path).returncode == 0


def test_a_missing_openvino_names_the_extra(tmp_path):
    message = python("import sys; sys.modules['openvino'] = None; import clinfer.export.openvino", tmp_path).stderr
    assert "clinfer.errors.Error: exporting needs OpenVINO" in message
    assert "clinfer[openvino]" in message
