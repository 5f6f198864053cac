from clinfer.cli import main

main()
