from corehours.cli.main import main

main()
