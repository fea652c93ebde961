import typer
from tfkit.cli.train import train
app = typer.Typer(pretty_exceptions_enable=False)
app.command()(train)
app.command("x")(lambda: None)
app()
