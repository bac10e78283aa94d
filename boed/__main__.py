from boed.cli import main

main()
