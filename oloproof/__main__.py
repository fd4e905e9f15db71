from oloproof.cli import main

main()
