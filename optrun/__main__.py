from optrun._cli.main import program

program()
