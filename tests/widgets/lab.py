"""Real JupyterLab in real Chromium: one server, one page, and one notebook whose cell is written again and again."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import nbformat
from playwright.sync_api import expect, sync_playwright

PATIENCE = 120
"""Seconds, for a machine that is busy with other work."""

_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "docmanager-extension/plugin": {"autosave": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}
_READY = """() => {
    const kernel = window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel;
    return kernel?.connectionStatus === "connected" && kernel.status === "idle"
        && !document.querySelector("#jupyterlab-splash");
}"""


class NoChromium(Exception):
    pass


class Lab:
    def __init__(self, page, folder):
        self.page, self.folder = page, folder
        self.errors = []
        """What the browser's console has reported."""
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))

    def command(self, name, **args):
        self.page.evaluate("async ([name, args]) => void await jupyterapp.commands.execute(name, args)", [name, args])

    def cell(self, code):
        """Runs code as the notebook's only cell, and returns its output area."""
        model = "jupyterapp.shell.currentWidget.content.widgets[0].model.sharedModel"
        self.page.evaluate(f"code => {model}.setSource(code)", code)
        self.command("notebook:run-all-cells")
        output = self.page.locator(".jp-NotebookPanel:visible .jp-OutputArea").first
        assert not (failures := output.locator("[data-mime-type$=stderr]", has_text="Traceback").all_inner_texts()), (
            failures
        )
        return output

    def ask(self, expression):
        """The value of an expression in the kernel, which must be JSON."""
        reply = self.page.evaluate(
            """async (answer) => {
                const { kernel } = jupyterapp.shell.currentWidget.sessionContext.session;
                const { content } = await kernel.requestExecute({ code: "", user_expressions: { answer } }).done;
                return content.user_expressions.answer;
            }""",
            f"__import__('IPython').display.Pretty(__import__('json').dumps({expression}))",
        )
        assert reply["status"] == "ok", reply
        return json.loads(reply["data"]["text/plain"])

    def theme(self, name):
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        expect(self.page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {name}")
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)


def _start_server(home, folder, token, stack):
    for name, settings in _SETTINGS.items():
        path = home / "settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    places = {f"JUPYTER_{name}_DIR": name.lower() for name in ("CONFIG", "DATA", "RUNTIME")}
    places |= {"JUPYTERLAB_SETTINGS_DIR": "settings", "JUPYTERLAB_WORKSPACES_DIR": "spaces", "IPYTHONDIR": "ipython"}
    environment = os.environ | {variable: str(home / name) for variable, name in places.items()}
    environment |= {"JUPYTER_TOKEN": token, "PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"]
    command += ["--LabApp.expose_app_in_browser=True", "--LabApp.extension_manager=readonly"]
    command += ["--ServerApp.jpserver_extensions=jupyter_lsp=False"]
    log = stack.enter_context((home / "server.log").open("w"))
    server = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    stack.callback(server.wait)
    stack.callback(server.terminate)
    deadline = time.monotonic() + PATIENCE
    while not list((home / "runtime").glob("jpserver-*-open.html")):
        assert server.poll() is None and time.monotonic() < deadline, (home / "server.log").read_text()
        time.sleep(0.2)
    return json.loads(next((home / "runtime").glob("jpserver-*.json")).read_text())["url"]


@contextmanager
def open_lab(home):
    """Everything that it writes lies under `home`."""
    with ExitStack() as stack:
        chromium = stack.enter_context(sync_playwright()).chromium
        program = shutil.which("chromium") or chromium.executable_path
        if not Path(program).exists():
            raise NoChromium("Chromium is absent: `playwright install chromium`, or `apt install chromium`")
        folder, token = home / "notebooks", secrets.token_hex(16)
        folder.mkdir()
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
        nbformat.write(
            nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell()], metadata=kernel), folder / "x.ipynb"
        )
        url = _start_server(home, folder, token, stack)
        browser = stack.enter_context(chromium.launch(executable_path=program))
        page = browser.new_page(
            viewport={"width": 1600, "height": 1500}, permissions=["clipboard-read", "clipboard-write"]
        )
        page.set_default_timeout(PATIENCE * 1000)
        expect.set_options(timeout=PATIENCE * 1000)
        page.goto(f"{url}lab/tree/x.ipynb?reset&token={token}")
        page.wait_for_function(_READY, polling=200)
        lab = Lab(page, folder)
        lab.command("application:toggle-left-area")
        yield lab
