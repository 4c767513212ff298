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

PATIENCE = int(os.environ.get("LAB_PATIENCE", 60))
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


class Screen:
    """A cell's output, and what a user does to it. All else is the locator's."""

    def __init__(self, locator):
        self.area = locator

    def __getattr__(self, name):
        return getattr(self.area, name)

    def __call__(self, selector, text=None):
        return self.area.locator(selector, has_text=text)

    def field(self, label):
        return self.area.get_by_label(label, exact=True).and_(self("input, select"))

    def press(self, *names):
        for name in names:
            self.area.get_by_role("button", name=name, exact=True).click()

    def tab(self, name):
        self.area.get_by_role("tab", name=name).click()
        return Screen(self(f".nk-{name.lower()}"))

    def choose(self, label, value):
        self.field(label).select_option(value)

    def type(self, label, text):
        self.field(label).fill(text)
        self.field(label).press("Enter")

    def upload(self, label, name, data):
        self.field(label).set_input_files({"name": name, "mimeType": "application/octet-stream", "buffer": data})

    def download(self, button):
        with self.area.page.expect_download() as started:
            self.press(button)
        return Path(started.value.path()).read_text(encoding="utf-8")

    def node(self, name):
        """A box of the graph, by a part of its tooltip."""
        return self(".nk-item").filter(has=self.area.page.locator("title", has_text=name))

    def shows(self, selector, *texts):
        for text in texts:
            expect(self(selector, text).first).to_be_visible()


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
        """Runs code as the notebook's only cell, and returns its output."""
        model = "jupyterapp.shell.currentWidget.content.widgets[0].model.sharedModel"
        self.page.evaluate(f"code => {model}.setSource(code)", code)
        self.command("notebook:run-all-cells")
        output = self.page.locator(".jp-NotebookPanel:visible .jp-OutputArea").first
        failures = output.locator("[data-mime-type$=stderr]", has_text="Traceback").all_inner_texts()
        assert not failures, failures
        return Screen(output)

    def explore(self, arguments="", before=""):
        """A workbench, which the kernel knows as `w`."""
        return self.cell(f"import nnkit\nimport numpy as np\n{before}\nw = nnkit.explore({arguments})\nw")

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
    deadline = time.monotonic() + 4 * PATIENCE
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
