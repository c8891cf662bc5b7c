from cropfed.cli.main import main

main()
