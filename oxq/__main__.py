from oxq.cli import main

main()
