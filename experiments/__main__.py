from peergrad.experiments.cli import main

main()
