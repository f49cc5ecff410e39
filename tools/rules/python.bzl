"""Rules that run a Python module with the environment's interpreter."""

load("@environment//:paths.bzl", "PYTHON")

_LAUNCHER = """\
#!/usr/bin/env bash
root="${{RUNFILES_DIR:-$(realpath -s "$0").runfiles}}/{workspace}"
export PYTHONPATH="{path}" PYTHONDONTWRITEBYTECODE=1 PYTHONNOUSERSITE=1
# Under `bazel run`, relative paths mean what they mean in the user's shell.
cd "{folder}"
exec "{python}" -P -m {command} "$@"
"""

def _launch(ctx, folder, command):
    launcher = ctx.actions.declare_file(ctx.label.name + ".sh")
    script = _LAUNCHER.format(
        command = command,
        folder = folder,
        path = ":".join(["$root/" + path for path in ctx.attr.imports]),
        python = PYTHON,
        workspace = ctx.workspace_name,
    )
    ctx.actions.write(launcher, script, is_executable = True)
    return [DefaultInfo(executable = launcher, runfiles = ctx.runfiles(ctx.files.data))]

def _python_binary_impl(ctx):
    return _launch(ctx, "${BUILD_WORKING_DIRECTORY:-.}", ctx.attr.module)

def _pytest_test_impl(ctx):
    options = '-p no:cacheprovider --junitxml="$XML_OUTPUT_FILE" -k "$TESTBRIDGE_TEST_ONLY"'
    return _launch(ctx, "$root", "pytest %s %s" % (options, ctx.file.src.short_path))

_ATTRS = {
    "data": attr.label_list(allow_files = True, doc = "Every file that the program reads."),
    "imports": attr.string_list(doc = "Folders for PYTHONPATH, from the repository's root."),
}

python_binary = rule(
    implementation = _python_binary_impl,
    attrs = _ATTRS | {"module": attr.string(mandatory = True)},
    executable = True,
)

pytest_test = rule(
    implementation = _pytest_test_impl,
    attrs = _ATTRS | {"src": attr.label(allow_single_file = [".py"], mandatory = True)},
    test = True,
)
