from evenshard.pipeline.cli import main

main()
