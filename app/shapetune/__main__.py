from shapetune.cli.main import main

main()
