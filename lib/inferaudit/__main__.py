from inferaudit.cli.app import main

main()
