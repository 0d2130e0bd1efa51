from holdstep.cli import run

raise SystemExit(run())
