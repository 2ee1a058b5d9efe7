from bentwood.cli.app import main

main()
