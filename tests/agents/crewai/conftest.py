import os
import tempfile

# CrewAI reads these as it is imported, and would otherwise write to the home folder.
_storage = tempfile.TemporaryDirectory(prefix="crewai-")
os.environ |= {"CREWAI_STORAGE_DIR": _storage.name, "CREWAI_TESTING": "true", "OTEL_SDK_DISABLED": "true"}


def pytest_unconfigure():
    _storage.cleanup()
