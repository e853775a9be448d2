from evenshard.cli import main

main()
