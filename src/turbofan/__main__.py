from turbofan.cli import main

main()
