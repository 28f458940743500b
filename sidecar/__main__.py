from sidecar.daemon import main

main()
