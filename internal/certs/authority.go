// Package certs keeps the manager's certificate authority in a Secret, and issues serving certificates from it.
//
// A sidecar trusts the CA that it was injected with for as long as its pod lives, so the CA is never replaced
// unasked. Serving certificates are short-lived, and exist only in each replica's memory.
package certs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"
)

const (
	authorityYears  = 100
	servingLifetime = 30 * 24 * time.Hour
	// skew allows for nodes whose clocks are behind.
	skew = 24 * time.Hour
)

// KeyPair is a CA as PEM.
type KeyPair struct {
	Certificate, Key []byte
}

// NewKeyPair makes a CA.
func NewKeyPair(now time.Time) (KeyPair, error) {
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "Fusebox CA"},
		NotBefore:             now.Add(-skew),
		NotAfter:              now.AddDate(authorityYears, 0, 0),
		KeyUsage:              x509.KeyUsageCertSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	ca, err := issue(template, nil)
	if err != nil {
		return KeyPair{}, err
	}
	key, err := x509.MarshalPKCS8PrivateKey(ca.PrivateKey)
	return KeyPair{
		Certificate: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Leaf.Raw}),
		Key:         pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
	}, err
}

// issue makes a key and its certificate, which signs itself if signer is nil.
func issue(template *x509.Certificate, signer *tls.Certificate) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	if signer == nil {
		signer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}

// Authority issues the certificate that one replica serves.
type Authority struct {
	hosts  []string
	now    func() time.Time
	loaded chan struct{}

	mu      sync.Mutex
	pair    KeyPair
	signer  *tls.Certificate
	serving *tls.Certificate
}

// NewAuthority returns an Authority with no CA yet, whose certificates will name the given hosts and addresses.
func NewAuthority(now func() time.Time, hosts ...string) *Authority {
	return &Authority{hosts: hosts, now: now, loaded: make(chan struct{})}
}

// Use makes pair the CA. After an error the last CA stays.
func (a *Authority) Use(pair KeyPair) error {
	signer, err := tls.X509KeyPair(pair.Certificate, pair.Key)
	if err != nil {
		return err
	}
	if !signer.Leaf.IsCA {
		return errors.New("the certificate is not a CA's")
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.signer == nil {
		close(a.loaded)
	}
	a.pair, a.signer, a.serving = pair, &signer, nil
	return nil
}

// Loaded is closed once there is a CA.
func (a *Authority) Loaded() <-chan struct{} {
	return a.loaded
}

// CA returns the CA's certificate as PEM, or nil before it is loaded.
func (a *Authority) CA() []byte {
	return a.keyPair().Certificate
}

func (a *Authority) keyPair() KeyPair {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.pair
}

// GetCertificate is for a tls.Config. It renews the certificate halfway through its life.
func (a *Authority) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.signer == nil {
		return nil, errors.New("the CA is not loaded yet")
	}
	now := a.now()
	if a.serving == nil || a.serving.Leaf.NotAfter.Sub(now) < servingLifetime/2 {
		serving, err := issue(a.template(now), a.signer)
		if err != nil {
			return nil, fmt.Errorf("issuing a serving certificate: %w", err)
		}
		a.serving = serving
	}
	return a.serving, nil
}

func (a *Authority) template(now time.Time) *x509.Certificate {
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "Fusebox manager"},
		NotBefore:   now.Add(-skew),
		NotAfter:    now.Add(servingLifetime),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range a.hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return template
}
