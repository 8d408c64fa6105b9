from svae.cli import main

main()
