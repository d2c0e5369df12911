from nvmeopf.cli.main import main

main()
