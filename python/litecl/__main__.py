from litecl.cli import main

main()
