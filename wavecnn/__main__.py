from wavecnn.cli import main

main()
