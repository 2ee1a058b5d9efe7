"""The nodes as they are installed, in a real server and in its page."""

import json
import subprocess
import sys
import tomllib

import pytest

from tests.fixtures.comfy_server import scene, serving
from tests.fixtures.comfyui import ours
from tests.fixtures.inputs import ROOT

WORKFLOWS = {file.stem: file for file in sorted(ROOT.glob("example_workflows/*.json"))}
PROMPT = "a red box and a blue ball"
SHOWING = "PreviewImage", "MaskPreview", "SaveImage"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("comfyui")) as running:
        yield running


def test_the_nodes_and_the_examples_are_listed(server):
    known = json.loads(server.get("/object_info"))
    assert all(known[name]["description"] for name in ours.NODE_CLASS_MAPPINGS)
    assert sorted(json.loads(server.get("/workflow_templates"))["bentwood"]) == sorted(WORKFLOWS)


def test_the_registry_reads_the_metadata():
    from comfy_config.config_parser import extract_node_configuration

    config, declared = extract_node_configuration(ROOT), (ROOT / "pyproject.toml").read_text()
    assert config.project.version == tomllib.loads(declared)["project"]["version"]
    assert config.project.supported_comfyui_version == ">=0.3.64"
    assert config.tool_comfy.publisher_id


def test_the_nodes_need_no_more_than_their_requirements():
    absent = "diffusers peft matplotlib typer ijson striprtf pillow_heif gguf".split()
    code = f"import sys; sys.modules.update(dict.fromkeys({absent})); "
    code += "import tests.fixtures.comfyui, bentwood.workflows.train_bend"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)


def test_a_cached_guide_and_a_stock_branch(server):
    stock = server.images(server.run(scene(PROMPT, 0, False, 6)), "image")
    first = server.run(scene(PROMPT, 0, True, 6))
    assert first["outputs"]["positive"]["bentwood"] == ["Objects: red box | blue ball"]
    other = server.run(scene(PROMPT, 1, True, 6))
    assert "positive" in dict(other["status"]["messages"])["execution_cached"]["nodes"]
    again = server.images(server.run(scene(PROMPT, 0, True, 6)), "image")
    assert again == server.images(first, "image") != stock
    assert server.images(server.run(scene(PROMPT, 0, False, 6)), "image") == stock


def shrink(node, critic):
    """Small models stand in for the downloads, and a training is short."""
    if node["type"] == "CheckpointLoaderSimple":
        node.update(type="HardModel", inputs=[], widgets_values=[])
    smaller = {
        "EmptyLatentImage": {"width": 128, "height": 128},
        "BentwoodTrainBend": {"steps": 2, "critic": str(critic)},
    }
    widgets = [given["name"] for given in node["inputs"] if "widget" in given]
    for name, value in smaller.get(node["type"], {}).items():
        node["widgets_values"][widgets.index(name)] = value


@pytest.mark.parametrize("name", WORKFLOWS)
def test_an_example_runs_in_the_page(server, page, clip, name):
    page.route(lambda url: not url.startswith(server.url), lambda route: route.abort())
    page.set_default_timeout(300_000)
    server.get("/settings", {"Comfy.TutorialCompleted": True})
    page.goto(server.url)
    page.wait_for_function("window.app?.graph?.nodes.length > 0")  # its own first workflow
    workflow = json.loads(WORKFLOWS[name].read_text())
    for node in workflow["nodes"]:
        shrink(node, clip)
    page.evaluate("workflow => app.loadGraphData(workflow)", workflow)
    with page.expect_response("**/api/prompt") as reply:
        page.evaluate("app.queuePrompt(0)")
    assert not reply.value.json()["node_errors"]
    result = server.finished(reply.value.json()["prompt_id"])
    previews = [n["id"] for n in workflow["nodes"] if n["type"] in SHOWING]
    assert previews
    assert all(server.images(result, str(node)) for node in previews)
    shown = "document.querySelector('.bentwood-shown')?.value"
    assert page.wait_for_function(shown).json_value().startswith(("Objects:", "Saved as"))
