import subprocess
import sys

DEFAULT_USE = """
import sys
from everlearn.llm import Assistant

with Assistant(*sys.argv[1:]) as assistant:
    assistant.teach("Orla Finch works as a", "glassblower")
    assistant.remember("My kayak is orange.")
    assert assistant.recall("kayak")
    assistant.chat("What does Orla Finch work as?")
print(*sys.modules)
"""


def test_default_settings_never_import_what_only_reproduces_a_paper(folder, tiny_models):
    command = [sys.executable, "-c", DEFAULT_USE, folder, tiny_models["llama"]]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "everlearn.llm.engine" in imported
    assert "everlearn.llm.facts.top_k" not in imported
    assert "everlearn.memory.episodes.heuristics" not in imported
