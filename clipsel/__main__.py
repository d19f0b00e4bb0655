from clipsel.cli.main import run

run()
