from gazenet.cli import main

main()
