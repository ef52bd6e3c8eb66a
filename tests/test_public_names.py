import subprocess
import sys

NAMES = ["evaluation.Removal", "inference.sinograms.Reconstruction", "io.survey", "baselines.TV"]


def test_documented_names_resolve_after_importing_the_package():
    code = "\n".join(
        [
            "import wavecnn",
            # Importing a submodule sets an attribute, which would hide a missing lazy export.
            f"for name in {NAMES}: wavecnn.__getattr__(name.split('.')[0])",
            *(f"wavecnn.{name}" for name in NAMES),
            "for name in dir(wavecnn): getattr(wavecnn, name)",
        ]
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, check=False)
    assert process.returncode == 0, process.stderr
