import java.net.InetAddress;
import java.rmi.Naming;
import java.rmi.Remote;
import java.rmi.RemoteException;
import java.rmi.registry.LocateRegistry;
import java.rmi.server.UnicastRemoteObject;

/** Resolves its own host, and calls itself over RMI by that name. */
public class OwnHost {
    public interface Echo extends Remote {
        String echo(String text) throws RemoteException;
    }

    public static void main(String[] arguments) throws Exception {
        InetAddress self = InetAddress.getLocalHost();
        Echo server = text -> text;
        Remote stub = UnicastRemoteObject.exportObject(server, 0);

        LocateRegistry.createRegistry(1099).rebind("echo", stub);
        Echo client = (Echo) Naming.lookup("//" + self.getHostName() + "/echo");
        System.out.println(client.echo(self.toString()));
        UnicastRemoteObject.unexportObject(server, true);
        System.exit(0);
    }
}
