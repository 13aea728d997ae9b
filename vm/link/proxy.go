package link

// ProxyPort is where the guest's HTTP proxy listens, on the sandbox's loopback.
const ProxyPort = 13128
