from otxgraph.cli import main

main()
