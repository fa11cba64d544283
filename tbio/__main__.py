from tbio.cli.main import main

main()
