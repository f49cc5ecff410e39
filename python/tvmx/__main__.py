from tvmx.cli.main import app

app(prog_name="tvmx")
