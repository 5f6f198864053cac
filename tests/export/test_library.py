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


def test_openvino_hides_no_device_without_a_word(tmp_path):
    def devices_after(imports):
        hidden = "import os, sys; sys.modules['openvino_telemetry'] = None; os.environ.pop('OCL_ICD_FILENAMES', None)"
        return python(f"{hidden}; import {imports}; print(clinfer.devices())", tmp_path)

    alone = devices_after("clinfer").stdout
    assert "<" in alone
    assert devices_after("clinfer, openvino").stdout == alone
    late = devices_after("openvino, clinfer")
    assert late.stdout == alone or "import clinfer before it" in late.stderr
